"""From the goal and the published route to the reference path of one cycle."""
