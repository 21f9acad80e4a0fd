"""Statistics, figures and reports of results. Imported lazily, since this takes about a second."""
