from autoeval.readers.names import Names

Aliases = Names
