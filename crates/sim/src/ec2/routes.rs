//! Route tables and their routes.

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{
    filters::{self, Field, one},
    tags,
};
use crate::{
    ACCOUNT_ID, Xml,
    account::{Account, not_found},
    error::{Result, ensure},
    snapshot::{InstanceState, RouteTable, RouteTarget},
    wire::{Paging, Params, fields},
};

const NOT_FOUND: &str = "InvalidRouteTableID.NotFound";

const FILTERS: &[Field<RouteTable>] = &[
    ("route-table-id", |it| one(&it.id)),
    ("vpc-id", |it| one(&it.vpc_id)),
    ("association.main", |it| one(&it.main)),
    ("association.subnet-id", |it| it.subnets.iter().cloned().collect()),
];

pub(super) fn describe_tables(account: &Account, params: &Params) -> Result<Vec<Xml>> {
    let tables =
        filters::select(&account.route_tables, &params.strings("RouteTableId"), NOT_FOUND)?;
    let found = filters::apply(params, tables, FILTERS, Some(|it| &it.tags))?;
    let (page, token) =
        Paging::ec2(params, 5..=100, account.settings.short_pages)?.cut(found, |it| &it.id);
    Ok(fields![
        Xml::items("routeTableSet", page.into_iter().map(|table| render(account, table))),
        token
    ])
}

fn render(account: &Account, table: &RouteTable) -> Vec<Xml> {
    let subnets = table.main.then_some(None).into_iter().chain(table.subnets.iter().map(Some));
    let associations = subnets.map(|subnet| {
        let suffix = subnet.unwrap_or(&table.id).rsplit('-').next().unwrap_or_default();
        fields![
            "routeTableAssociationId" => format!("rtbassoc-{suffix}"),
            "routeTableId" => &table.id,
            Xml::optional("subnetId", subnet),
            "main" => subnet.is_none(),
            Xml::node("associationState", fields!["state" => "associated"]),
        ]
    });
    fields![
        "routeTableId" => &table.id,
        "vpcId" => &table.vpc_id,
        "ownerId" => ACCOUNT_ID,
        Xml::items("routeSet", account.routes_seen(table).iter().map(|(cidr, target)| render_route(account, cidr, target))),
        Xml::items("associationSet", associations),
        Xml::items("propagatingVgwSet", []),
        tags::render(&table.tags),
    ]
}

fn render_route(account: &Account, cidr: &IpNet, target: &RouteTarget) -> Vec<Xml> {
    let (via, active) = match target {
        RouteTarget::Gateway(id) => (fields!["gatewayId" => id], true),
        RouteTarget::NatGateway(id) => (fields!["natGatewayId" => id], true),
        RouteTarget::Instance(id) => match account.instances.live.get(id) {
            Some(it) if it.state != InstanceState::Terminated => (
                fields!["instanceId" => id, "instanceOwnerId" => ACCOUNT_ID, "networkInterfaceId" => &it.interface_id],
                it.state == InstanceState::Running,
            ),
            _ => (Vec::new(), false),
        },
    };
    fields![
        Xml::leaf(if cidr.addr().is_ipv4() { "destinationCidrBlock" } else { "destinationIpv6CidrBlock" }, cidr),
        via,
        "state" => if active { "active" } else { "blackhole" },
        "origin" => if is_local(target) { "CreateRouteTable" } else { "CreateRoute" },
    ]
}

fn is_local(target: &RouteTarget) -> bool {
    matches!(target, RouteTarget::Gateway(id) if id == "local")
}

pub(super) fn create(account: &mut Account, params: &Params) -> Result<()> {
    let cidr = destination(params)?;
    let target =
        match (params.owned("InstanceId"), params.owned("GatewayId"), params.owned("NatGatewayId"))
        {
            (Some(id), None, None) => {
                let running = account.instances.usable(&id)?.state == InstanceState::Running;
                ensure!(running, "IncorrectInstanceState", "The instance '{id}' is not running");
                RouteTarget::Instance(id)
            }
            (None, Some(id), None) => RouteTarget::Gateway(id),
            (None, None, Some(id)) => RouteTarget::NatGateway(id),
            _ => {
                return Err(
                    params.missing("InstanceId, GatewayId or NatGatewayId, and only one of them")
                );
            }
        };
    let quota = account.settings.quotas.routes_per_table;
    let table_id = params.require("RouteTableId")?;
    let routes = &mut table(account, table_id)?.routes;
    ensure!(
        !routes.contains_key(&cidr),
        "RouteAlreadyExists",
        "The route identified by {cidr} already exists."
    );
    let added = routes.values().filter(|target| !is_local(target)).count();
    ensure!(added < quota, "RouteLimitExceeded", "The maximum number of routes has been reached.");
    routes.insert(cidr, target);
    account.unsettle_route(table_id, cidr, None);
    Ok(())
}

pub(super) fn delete(account: &mut Account, params: &Params) -> Result<()> {
    let cidr = destination(params)?;
    let table_id = params.require("RouteTableId")?;
    let routes = &mut table(account, table_id)?.routes;
    ensure!(
        !routes.get(&cidr).is_some_and(is_local),
        "InvalidParameterValue",
        "Cannot remove local route {cidr}"
    );
    let before = routes
        .remove(&cidr)
        .ok_or_else(|| not_found("InvalidRoute.NotFound", "route", &cidr.to_string()))?;
    account.unsettle_route(table_id, cidr, Some(before));
    Ok(())
}

fn destination(params: &Params) -> Result<IpNet> {
    let cidr = match params.parse::<Ipv6Net>("DestinationIpv6CidrBlock")? {
        Some(cidr) => IpNet::from(cidr),
        None => params.parse_required::<Ipv4Net>("DestinationCidrBlock")?.into(),
    };
    Ok(cidr.trunc())
}

pub(super) fn table<'a>(account: &'a mut Account, id: &str) -> Result<&'a mut RouteTable> {
    account.route_tables.get_mut(id).ok_or_else(|| not_found(NOT_FOUND, "routeTable ID", id))
}
