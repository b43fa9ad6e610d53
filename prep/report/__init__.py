"""The data-quality report: what the checks found, as an object, as JSON, as a page and as a spreadsheet."""
