"""Self-contained HTML: the report of one result, and the templates, charts and style that a ranking shares."""
