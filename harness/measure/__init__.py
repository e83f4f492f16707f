"""Paired timing: workers, the schedule, statistics and facts about the machine."""
