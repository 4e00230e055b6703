"""Self-contained HTML pages: the report of one result, and the leaderboard of several."""
