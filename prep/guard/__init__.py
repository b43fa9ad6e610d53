"""The one guard of every command that writes: it replaces only what prep wrote, and no version was built from.

`places` says where nothing may go, `readers` finds the versions that were built from a path, `files` and
`pipelines` write single files, and `listing` tells a folder's own files from those added or edited later.
"""
