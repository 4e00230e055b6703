"""Leaderboards with uncertainty. Everything here reads results; nothing reads a submission."""
