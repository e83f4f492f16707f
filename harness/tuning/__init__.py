"""The search behind `tune`. docs/tuning.md describes its stages."""
