"""What a turn comes to, for people and programs: the verdict, the narration and the JSON form."""
