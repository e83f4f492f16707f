"""One public function per file. Each checks its options, runs the steps in order, and returns a record."""
