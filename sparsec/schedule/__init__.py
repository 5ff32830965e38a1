"""Schedules: pure, checked rewrites of the plan and of the block IR."""
