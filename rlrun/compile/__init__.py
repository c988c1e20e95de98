"""Running an update, and compiling it. No other package touches torch's compilers."""
