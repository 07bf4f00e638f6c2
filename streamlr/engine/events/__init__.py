"""Turns the kernel's alarms into Events."""
