"""What an operator is declared with: an attrs schema, a type relation, a name in the registry."""

from opdef.definition.declaration import Declaration, Options
from opdef.definition.registry import built_in, get_op, registered_name, stored_name
from opdef.definition.schema import attr, fields_of, spelled, suggestion, value_copy, value_key
from opdef.definition.solver import IncompleteType, Reporter, agree, may_equal, unknowns
