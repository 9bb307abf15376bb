"""Generated road networks and their scenery."""
