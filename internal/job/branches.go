package job

// Only reports whether every branch of err leads to an E. errors.As asks whether
// any does, which would let one part of a joined error speak for the others.
func Only[E error](err error) bool {
	return everyBranch(err, func(err error) bool {
		_, ok := err.(E) //nolint:errorlint // everyBranch does the unwrapping
		return ok
	})
}

// everyBranch follows each branch of err until match accepts an error, and reports whether all got that far.
func everyBranch(err error, match func(error) bool) bool {
	if err == nil {
		return false
	}
	if match(err) {
		return true
	}
	switch wrapper := err.(type) { //nolint:errorlint // this is the unwrapping
	case interface{ Unwrap() error }:
		return everyBranch(wrapper.Unwrap(), match)
	case interface{ Unwrap() []error }:
		branches := wrapper.Unwrap()
		for _, branch := range branches {
			if !everyBranch(branch, match) {
				return false
			}
		}
		return len(branches) > 0
	}
	return false
}
