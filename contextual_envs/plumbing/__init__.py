"""Files, checkpoints, room and signals: what the long commands of both packages share. Nothing here knows a task."""
