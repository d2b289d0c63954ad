package mesh

import "strings"

// Reason says what exactly is wrong with a Problem's Subject. Each belongs to one Code. Users do not see it, so Reasons
// can be added and split freely.
type Reason string

// Code returns the kind of Problem that the Reason belongs to.
func (r Reason) Code() Code {
	code, _, _ := strings.Cut(string(r), "/")
	return Code(code)
}

// The Reasons, by Code.
const (
	UnusableValue       = Reason(BadValue + "/unusable_value")
	NoLogPath           = Reason(BadValue + "/no_log_path")
	InvalidLogFormat    = Reason(BadValue + "/invalid_log_format")
	UnknownVariable     = Reason(BadValue + "/unknown_variable")
	InvalidMatch        = Reason(BadValue + "/invalid_match")
	InvalidRewrite      = Reason(BadValue + "/invalid_rewrite")
	InvalidHeader       = Reason(BadValue + "/invalid_header")
	InvalidHost         = Reason(BadValue + "/invalid_host")
	NothingToNarrow     = Reason(BadValue + "/nothing_to_narrow")
	MisspelledEntry     = Reason(BadValue + "/misspelled_entry")
	MisspelledSource    = Reason(BadValue + "/misspelled_source")
	UnknownCipher       = Reason(BadValue + "/unknown_cipher")
	UnknownCurve        = Reason(BadValue + "/unknown_curve")
	InvalidMetadata     = Reason(BadValue + "/invalid_metadata")
	InvalidClusterName  = Reason(BadValue + "/invalid_cluster_name")
	NoIdentity          = Reason(BadValue + "/no_identity")
	NothingToExpose     = Reason(BadValue + "/nothing_to_expose")
	InvalidChoiceCount  = Reason(BadValue + "/invalid_choice_count")
	InvalidRingSize     = Reason(BadValue + "/invalid_ring_size")
	NothingToHash       = Reason(BadValue + "/nothing_to_hash")
	PermissiveIgnored   = Reason(BadValue + "/permissive_ignored")
	IncompleteTLSFiles  = Reason(BadValue + "/incomplete_tls_files")
	SNIWithoutCA        = Reason(BadValue + "/sni_without_ca")
	OverrideIgnored     = Reason(BadValue + "/override_ignored")
	UncheckedSpelling   = Reason(BadValue + "/unchecked_spelling")
	CallerHeaderEdit    = Reason(BadValue + "/caller_header_edit")
	UnusableServerName  = Reason(BadValue + "/unusable_server_name")
	IngressModeIgnored  = Reason(BadValue + "/ingress_mode_ignored")
	InvalidRateLimit    = Reason(BadValue + "/invalid_rate_limit")
	NoLocality          = Reason(BadValue + "/no_locality")
	UnverifiedKeyServer = Reason(BadValue + "/unverified_key_server")
	AsyncFetchIgnored   = Reason(BadValue + "/async_fetch_ignored")
	InvalidExtension    = Reason(BadValue + "/invalid_extension")
	ExtensionIgnored    = Reason(BadValue + "/extension_ignored")
	JWTSkipsCaller      = Reason(BadValue + "/jwt_skips_caller")
	NoSuchFilter        = Reason(BadValue + "/no_such_filter")
	FilterOfOneService  = Reason(BadValue + "/filter_of_one_service")
	InvalidRouteTag     = Reason(BadValue + "/invalid_route_tag")
	InvalidOverride     = Reason(BadValue + "/invalid_override")

	OverrideFieldIgnored = Reason(UnknownKey + "/override_field_ignored")
	KeyNotRead           = Reason(UnknownKey + "/key_not_read")

	MissingFeature    = Reason(Unsupported + "/missing_feature")
	TokenAddresses    = Reason(Unsupported + "/token_addresses")
	MeshDisabled      = Reason(Unsupported + "/mesh_disabled")
	RemotePattern     = Reason(Unsupported + "/remote_pattern")
	OtherNamespaces   = Reason(Unsupported + "/other_namespaces")
	NewerField        = Reason(Unsupported + "/newer_field")
	LambdaUpstream    = Reason(Unsupported + "/lambda_upstream")
	LeftToConsul      = Reason(Unsupported + "/left_to_consul")
	NeedsCurrentEnvoy = Reason(Unsupported + "/needs_current_envoy")
	NotInGRPC         = Reason(Unsupported + "/not_in_grpc")
	PeerInGRPC        = Reason(Unsupported + "/peer_in_grpc")
	KindNotServed     = Reason(Unsupported + "/kind_not_served")

	IntentionsHidden     = Reason(Unenforceable + "/intentions_hidden")
	RestrictingExtension = Reason(Unenforceable + "/restricting_extension")
	OutboundExtension    = Reason(Unenforceable + "/outbound_extension")
	UnusableProvider     = Reason(Unenforceable + "/unusable_provider")
	ProviderHidden       = Reason(Unenforceable + "/provider_hidden")
	JWTOnTCP             = Reason(Unenforceable + "/jwt_on_tcp")
	JWTLeftToConsul      = Reason(Unenforceable + "/jwt_left_to_consul")
	GuardedRoute         = Reason(Unenforceable + "/guarded_route")
	AuthzOnTCP           = Reason(Unenforceable + "/authz_on_tcp")
	JWTOnClassicEnvoy    = Reason(Unenforceable + "/jwt_on_classic_envoy")
	JWTOnGRPC            = Reason(Unenforceable + "/jwt_on_grpc")
	NotOnGRPCServer      = Reason(Unenforceable + "/not_on_grpc_server")
	NewerIntentionField  = Reason(Unenforceable + "/newer_intention_field")
	NewerSource          = Reason(Unenforceable + "/newer_source")
	NoCurve              = Reason(Unenforceable + "/no_curve")
	UnknownAction        = Reason(Unenforceable + "/unknown_action")
	PermissionsOnTCP     = Reason(Unenforceable + "/permissions_on_tcp")
	OverrideDenies       = Reason(Unenforceable + "/override_denies")
	TooManyDenials       = Reason(Unenforceable + "/too_many_denials")
	SamenessGroupDenies  = Reason(Unenforceable + "/sameness_group_denies")
	InvalidPermission    = Reason(Unenforceable + "/invalid_permission")

	InvalidPort          = Reason(BadAddress + "/invalid_port")
	InvalidAddress       = Reason(BadAddress + "/invalid_address")
	OnlySocket           = Reason(BadAddress + "/only_socket")
	SocketPathTooLong    = Reason(BadAddress + "/socket_path_too_long")
	OutsideVirtualRanges = Reason(BadAddress + "/outside_virtual_ranges")
	InvalidDestination   = Reason(BadAddress + "/invalid_destination")

	NoAnswer        = Reason(LookupFailed + "/no_answer")
	PeeringInactive = Reason(LookupFailed + "/peering_inactive")

	TokenMayNotRead = Reason(Unreadable + "/token_may_not_read")

	AddressInUse          = Reason(Conflict + "/address_in_use")
	AddressReserved       = Reason(Conflict + "/address_reserved")
	AddressContested      = Reason(Conflict + "/address_contested")
	DestinationTaken      = Reason(Conflict + "/destination_taken")
	HostTaken             = Reason(Conflict + "/host_taken")
	RouteTaken            = Reason(Conflict + "/route_taken")
	PathExposedTwice      = Reason(Conflict + "/path_exposed_twice")
	ResourceNameTaken     = Reason(Conflict + "/resource_name_taken")
	RuleShadowed          = Reason(Conflict + "/rule_shadowed")
	ListenerTaken         = Reason(Conflict + "/listener_taken")
	DenialsNotLogged      = Reason(Conflict + "/denials_not_logged")
	OverrideHidesSettings = Reason(Conflict + "/override_hides_settings")

	SplitLoop           = Reason(BadChain + "/split_loop")
	RedirectLoop        = Reason(BadChain + "/redirect_loop")
	NoSuchSubset        = Reason(BadChain + "/no_such_subset")
	ExportLeaves        = Reason(BadChain + "/export_leaves")
	InvalidSubsetFilter = Reason(BadChain + "/invalid_subset_filter")

	NoPort                = Reason(NoListener + "/no_port")
	NoBindAddress         = Reason(NoListener + "/no_bind_address")
	InvalidBindAddress    = Reason(NoListener + "/invalid_bind_address")
	NoGatewayEntry        = Reason(NoListener + "/no_gateway_entry")
	InvalidListener       = Reason(NoListener + "/invalid_listener")
	GatewayNotAccepted    = Reason(NoListener + "/gateway_not_accepted")
	NoListenerCertificate = Reason(NoListener + "/no_listener_certificate")
	IncompleteSDS         = Reason(NoListener + "/incomplete_sds")
	InvalidExposedPath    = Reason(NoListener + "/invalid_exposed_path")
	CheckUsesTLS          = Reason(NoListener + "/check_uses_tls")
	CheckPathUnknown      = Reason(NoListener + "/check_path_unknown")
	CheckPortUnknown      = Reason(NoListener + "/check_port_unknown")

	MisspelledUpstream    = Reason(Unreachable + "/misspelled_upstream")
	NotInMesh             = Reason(Unreachable + "/not_in_mesh")
	ProtocolMismatch      = Reason(Unreachable + "/protocol_mismatch")
	DestinationNotLinked  = Reason(Unreachable + "/destination_not_linked")
	DestinationAsUpstream = Reason(Unreachable + "/destination_as_upstream")
	NotImported           = Reason(Unreachable + "/not_imported")
	NotExported           = Reason(Unreachable + "/not_exported")
	RouteNotAccepted      = Reason(Unreachable + "/route_not_accepted")
	RouteNotBound         = Reason(Unreachable + "/route_not_bound")
	NoServerName          = Reason(Unreachable + "/no_server_name")
	TagBehindGateway      = Reason(Unreachable + "/tag_behind_gateway")

	ChecksFromCatalog = Reason(ChecksDelayed + "/checks_from_catalog")

	NomadHostPort = Reason(HostPort + "/nomad_host_port")

	ShorterLocalTimeout = Reason(TimeoutCut + "/shorter_local_timeout")

	RegistrationGone = Reason(Deregistered + "/registration_gone")

	TokenMayNotWrite   = Reason(NoCertificate + "/token_may_not_write")
	NoGatewayLeaf      = Reason(NoCertificate + "/no_gateway_leaf")
	CertificateHidden  = Reason(NoCertificate + "/certificate_hidden")
	CertificateMissing = Reason(NoCertificate + "/certificate_missing")
	CertificateInvalid = Reason(NoCertificate + "/certificate_invalid")
	SigningFailed      = Reason(NoCertificate + "/signing_failed")

	RejectedAndDenied  = Reason(Rejected + "/rejected_and_denied")
	IntentionsRejected = Reason(Rejected + "/intentions_rejected")
	EnvoyRejected      = Reason(Rejected + "/envoy_rejected")

	TokenRefused = Reason(Stale + "/token_refused")

	TooManyConnections = Reason(Throttled + "/too_many_connections")

	DefaultAllowOfOneAgent = Reason(Unconfirmed + "/default_allow_of_one_agent")

	NoLocalGateway  = Reason(NoGateway + "/no_local_gateway")
	NoRemoteGateway = Reason(NoGateway + "/no_remote_gateway")

	NoSuchPeering    = Reason(BadPeering + "/no_such_peering")
	PeeringEnded     = Reason(BadPeering + "/peering_ended")
	PeeringPending   = Reason(BadPeering + "/peering_pending")
	NoTrustDomain    = Reason(BadPeering + "/no_trust_domain")
	TrustDomainTaken = Reason(BadPeering + "/trust_domain_taken")
	ForeignNames     = Reason(BadPeering + "/foreign_names")

	WildcardSkipsPeer = Reason(OpenToPeer + "/wildcard_skips_peer")

	ExportsHidden    = Reason(MissingRight + "/exports_hidden")
	RoutesHidden     = Reason(MissingRight + "/routes_hidden")
	PeeringsHidden   = Reason(MissingRight + "/peerings_hidden")
	DatacenterHidden = Reason(MissingRight + "/datacenter_hidden")

	FailedValidation = Reason(InvalidResource + "/failed_validation")
)
