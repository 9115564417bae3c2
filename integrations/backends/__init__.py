"""Trace back ends: stored turns go out to them, and a fleet's turns come back."""
