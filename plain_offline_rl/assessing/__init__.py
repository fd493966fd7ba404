"""Checking policies against a log, without a simulator."""
