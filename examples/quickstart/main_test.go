package main

func Example() {
	main()
	// Output: 2 jobs completed, 1999 cents credited
}
