"""What any run needs: the store, atomic files, spending, progress and workers."""
