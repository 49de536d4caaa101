"""Training the policies that make data. Everything that needs torch to learn is here."""
