"""Garbage collection: erasing whatever no kept version holds, from a store on disk or in a bucket."""
