"""Frames from video files and from folders of images, placed in time, cropped and resized."""
