"""The source behind `pack`: folders of media, tables, archives, COCO files and other datasets."""
