"""The service's messages. `./run generate` makes these modules from the .proto files."""
