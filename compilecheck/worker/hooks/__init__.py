"""One module for each private part of torch that a trial watches or steers."""
