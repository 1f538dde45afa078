"""Operators for object detection."""
