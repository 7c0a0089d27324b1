package main

func init() { topics = append(topics, schemaGuards) }

// schemaGuards has what keeps the services in one database apart.
func schemaGuards() []guard {
	schemas := func(name string) test { return test{"test/schemas", name} }
	replacer := goFunc("internal/store", "Schema.replacer")
	hidden := schemas("TestAHandleThatHidesItsSchemaCannotWriteToTheDefaultOne")
	return []guard{
		{"schema's own eviction tags", schemas("TestEvictionAndTheGateStayInTheirSchema"),
			replacer.replace(`"fencepost:", s.tag()+":",`, "")},
		{"schema's own local settings", schemas("TestNotificationsAndLocksStayInTheirSchema"),
			replacer.replace(`"current_setting('fencepost."+s.name+".", "set_config('fencepost.", "set_config('fencepost."+s.name+".",`,
				`"current_setting('fencepost.", "set_config('fencepost.", "set_config('fencepost.",`)},
		{"schema's name in idempotency keys", schemas("TestServicesWithTheSameKindsScopesAndSchedulesDoNotTouchEachOther"),
			goFunc("internal/effect", "Env.KeyNamespace").replace("!schema.IsDefault()", "false")},
		{"schema's refusal of another service's job", hidden,
			function("announce").replace("NOT IN ('', 'fencepost')", "= 'never'")},
		{"schema's refusal of another service's signal", hidden,
			function("refuse_other_schema").replace("NOT IN ('', 'fencepost')", "= 'never'")},
		{"schema's name hides no keys", schemas("TestNamingASchemaLosesNoKeys"),
			goFunc("internal/effect", "KeysFor").replace("KeysFor(ctx, named.Unwrap())", "nil")},
	}
}
