"""Two turns on one axis: a what-if or a diff. And the search for schedules worth comparing."""
