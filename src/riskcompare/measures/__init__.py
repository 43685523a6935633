"""One module per measure: its formula as a function of weights, and its public function."""
