"""Pictures and sound in files, and the labels that go with them."""
