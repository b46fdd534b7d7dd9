"""Sites, the server's visit loop, and the messages between them."""
