"""The default fit: its rules, its plan, the feature search and bagged boosters."""
