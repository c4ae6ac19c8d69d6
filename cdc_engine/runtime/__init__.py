"""What is the same for every database: reading, snapshots, dispatch, progress and ownership."""
