"""What a file's name says about its content."""

import os

COMPRESSIONS = {".gz": "gzip", ".zst": "Zstandard", ".zstd": "Zstandard", ".bz2": "bzip2", ".xz": "xz"}
IMAGES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aif", ".aiff")
VIDEO = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ogv", ".flv", ".wmv", ".3gp")
# Media that is not read, and so must not pass for a note.
UNREAD_IMAGES = (
    *(".jp2", ".j2k", ".jpx", ".jxl", ".heic", ".heif", ".dcm", ".dicom", ".nii", ".exr", ".hdr", ".psd", ".tga"),
    *(".pbm", ".pnm", ".pcx", ".apng", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
)
UNREAD_AUDIO = (".m4a", ".aac", ".wma", ".amr", ".ape", ".au", ".caf", ".sph", ".wv", ".oga", ".aifc")
UNREAD_VIDEO = (".ts", ".mts", ".m2ts", ".vob", ".h264", ".h265", ".hevc", ".mxf")


def suffix_of(path: str) -> str:
    """Return a file's suffix in lower case, and from before the suffix of a compression."""
    stem, suffix = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if suffix in COMPRESSIONS else suffix
