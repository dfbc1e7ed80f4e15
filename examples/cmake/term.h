// squares.okl includes this, so editing it translates that file again.
double term(const double x) { return x * x; }
