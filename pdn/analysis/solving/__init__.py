"""One board under one load: its ports, its solution, its errors and its verdict."""
