"""The stages of `import`: finding files, reading rows, ordering them, cutting episodes, and choosing spaces."""
