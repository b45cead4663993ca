"""Jobs: which rank this is, and the values that go into and come out of collectives."""
