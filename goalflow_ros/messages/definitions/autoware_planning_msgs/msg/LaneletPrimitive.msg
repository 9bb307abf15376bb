int64 id
string primitive_type
