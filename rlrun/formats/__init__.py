"""The file format of all that rlrun stores, and the migrations from its earlier versions."""
