"""COCO annotation files and their images."""
