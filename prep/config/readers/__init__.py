"""Sources that are no manifests: tables in memory, versions and loaded splits."""
