"""Folders of images, audio or video, with classes and captions."""
