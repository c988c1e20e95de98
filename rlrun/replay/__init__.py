"""One store of experience, and everything that is derived from it when sampling."""
