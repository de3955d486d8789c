"""The service's messages. `./run stubs` makes these modules from the .proto files."""
