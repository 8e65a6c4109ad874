"""The three tree growers, and the gains, impurities and constraints that they share."""
