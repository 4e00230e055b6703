"""Self-contained HTML: the templates, charts and style that the report and the leaderboard share."""
