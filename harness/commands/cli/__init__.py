"""The command line: parse options, call one public function, print."""
