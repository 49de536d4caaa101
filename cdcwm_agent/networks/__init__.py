"""Building blocks that methods and policy learners share."""
