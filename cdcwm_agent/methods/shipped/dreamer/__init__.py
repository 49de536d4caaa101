"""DreamerV3, with its recurrent state-space model."""
