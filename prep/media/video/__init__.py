"""Frames from video files and from folders of pictures, placed in time, cropped and resized."""
